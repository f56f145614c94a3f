"""The clusters that the lab can be. A kind's fields are its options."""

from .balanced import Native, Web
from .pacemaker import Pacemaker
from .paf import Paf
from .single import Single

KINDS = {"single": Single, "native": Native, "web": Web, "pacemaker": Pacemaker, "paf": Paf}
