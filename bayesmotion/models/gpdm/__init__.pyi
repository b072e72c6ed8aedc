from .model import GPDM as GPDM
