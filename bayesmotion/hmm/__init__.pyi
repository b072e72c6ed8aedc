from .distribution import LeftToRightHMM as LeftToRightHMM
from .fitted import decode as decode
from .fitted import distance as distance
from .fitted import generate as generate
from .fitted import mean_trajectory as mean_trajectory
from .model import HMM as HMM
