from .cache import prune_cache as prune_cache
from .external_validation import evaluate_model as evaluate_model
from .plan import check_trainable as check_trainable
from .run import Run as Run
from .settings import RunSettings as RunSettings
from .stages import Step as Step
