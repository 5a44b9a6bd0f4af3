"""The job state that Celery's embedded broker and in-process pools cannot guarantee.

An app declares a job kind (``kinds``) and enqueues a job (``lifecycle``). Each ready step is sent
as a Celery task (``dispatch``), which claims the step (``steps``) and executes it (``runner``).
The ``supervisor`` requeues the steps of dead workers and resends lost messages.
"""
