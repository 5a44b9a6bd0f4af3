from .card import Card as Card
from .model import Model as Model
from .model_file import load_model as load_model
from .model_file import save_model as save_model
from .prediction import Prediction as Prediction
