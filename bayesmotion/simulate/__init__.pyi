from .arm import two_link as two_link
from .cycles import cyclic_movement as cyclic_movement
from .lifting import lifts as lifts
from .mixtures import mixture as mixture
from .moves import minimum_jerk as minimum_jerk
