"""What each job stores, and what its model gets."""

from benchmarks.whole.jobs.base import Job
from benchmarks.whole.jobs.packed import Packed
from benchmarks.whole.jobs.photos import BucketPhotos, Photos
from benchmarks.whole.jobs.table import Table
from benchmarks.whole.jobs.text import Text

__all__ = ["JOBS", "Job", "Packed", "Photos", "Table", "Text"]

JOBS: dict[str, type[Job]] = {job.name: job for job in (Photos, Packed, Text, Table, BucketPhotos)}
