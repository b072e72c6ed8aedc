from .distribution import LeftToRightHMM as LeftToRightHMM
from .model import HMM as HMM
from .results import decode as decode
from .results import distance as distance
from .results import generate as generate
from .results import mean_trajectory as mean_trajectory
