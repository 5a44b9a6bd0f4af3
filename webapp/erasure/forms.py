"""The input of the patient erasure page."""

from django import forms

from webapp.datasets.forms import StringListField


class PatientForm(forms.Form):
    #: A group name, a DICOM patient id or a file name.
    patient = forms.CharField(required=False)
    #: The near copies that the user has identified as different images.
    keep = StringListField(required=False)
