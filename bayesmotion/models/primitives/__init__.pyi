from .base import PrimitiveModel as PrimitiveModel
