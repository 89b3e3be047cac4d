"""Profile HMMs: search sequence databases for a family's members, with HMMER's files and numbers."""

from hidmark.apps.profile.aligning import align, align_hits
from hidmark.apps.profile.alignments import Alignment, read_alignments
from hidmark.apps.profile.building import build
from hidmark.apps.profile.hits import Domain, Hit, Hits
from hidmark.apps.profile.hmmfile import read_profiles, write_profiles
from hidmark.apps.profile.library import Library
from hidmark.apps.profile.model import Profile
from hidmark.apps.profile.options import Options
from hidmark.apps.profile.pressing import press
from hidmark.apps.profile.queries import Round, jackhmmer, nhmmer, phmmer
from hidmark.apps.profile.searching import scan, search
from hidmark.apps.profile.sequences import Database, Record

__all__ = [
    "Alignment",
    "Database",
    "Domain",
    "Hit",
    "Hits",
    "Library",
    "Options",
    "Profile",
    "Record",
    "Round",
    "align",
    "align_hits",
    "build",
    "jackhmmer",
    "nhmmer",
    "phmmer",
    "press",
    "read_alignments",
    "read_profiles",
    "scan",
    "search",
    "write_profiles",
]
