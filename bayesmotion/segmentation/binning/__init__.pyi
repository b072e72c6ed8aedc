from .model import BayesianBinning as BayesianBinning
