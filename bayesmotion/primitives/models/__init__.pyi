from .base import PrimitiveModel as PrimitiveModel
from .mixtures import AMM as AMM
from .mixtures import ICA as ICA
from .mixtures import PPCA as PPCA
from .mixtures import SIM as SIM
from .synergies import NMF as NMF
from .synergies import SpaceByTime as SpaceByTime
from .synergies import TimeVaryingSynergies as TimeVaryingSynergies
