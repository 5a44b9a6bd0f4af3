"""The parameters of the upload endpoints."""

from django import forms


class BeginUploadForm(forms.Form):
    name = forms.CharField()
    size = forms.IntegerField(min_value=0)
    fingerprint = forms.CharField(max_length=64)


class ChunkForm(forms.Form):
    offset = forms.IntegerField(min_value=0)
