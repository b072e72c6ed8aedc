from .generation import generate as generate
from .generation import mean_trajectory as mean_trajectory
from .model import GPDM as GPDM
from .projection import kfold as kfold
from .projection import project as project
from .reconstruction import reconstruct as reconstruct
