from .fitted import project as project
from .fitted import reconstruct as reconstruct
from .model import GPDM as GPDM
from .trajectories import generate as generate
from .trajectories import mean_trajectory as mean_trajectory
from .validation import kfold as kfold
