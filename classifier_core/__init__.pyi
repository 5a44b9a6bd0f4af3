from .features.patches import Descriptor as Descriptor
from .inference.model_file import load_model as load_model
from .methods.estimator.method import EstimatorMethod as EstimatorMethod
from .runs.adaptation.library import adapt_model as adapt_model
from .runs.analysis.results import analyse_result as analyse_result
from .runs.comparison import compare_results as compare_results
from .runs.library import train as train
