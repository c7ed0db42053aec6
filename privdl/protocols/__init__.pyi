from .model import Hypothesis as Hypothesis
from .model import Model as Model
from .protocol import Protocol as Protocol
