from .filtering import emg_envelope as emg_envelope
from .filtering import fill_gaps as fill_gaps
from .filtering import smooth as smooth
from .mirroring import mirror as mirror
from .place import remove_place as remove_place
from .timing import normalise_time as normalise_time
from .timing import resample as resample
