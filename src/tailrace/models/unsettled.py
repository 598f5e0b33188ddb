"""An increment's partitions and their entries, leaving out the files that need no thought.

A file is settled if the ledger has it as loaded, in the version that is listed. With a long history
nearly all are, and keying them and reading their whole entries would be most of a refresh.
"""

from __future__ import annotations

from tailrace.models import ledger
from tailrace.models.job import Job, Moment
from tailrace.models.ledger import Build, Partition
from tailrace.models.listing import (
    MOST_PARTITIONS,
    Found,
    Listing,
    file_version,
    find_files,
    list_files,
    list_partitions,
)
from tailrace.project import Glob, Model

_FEWEST_FILES = 500  # below this, the added queries cost more than they save
_MOST_LOOKED_UP = 1000  # beyond this, reading every entry is quicker

_Compared = tuple[dict[str, Partition], Listing]


def list_all(job: Job, moment: Moment, build: Build) -> _Compared:
    known = job.overview.partitions(build)
    return known, list_partitions(job, moment, known)


def list_unsettled(job: Job, moment: Moment, build: Build) -> _Compared:
    """Comparing these two gives the changes that comparing those of `list_all` would."""
    if not _can_settle(job.model):
        return list_all(job, moment, build)
    found = find_files(job, moment, {})
    is_many = _FEWEST_FILES <= len(found.files) <= MOST_PARTITIONS
    if is_many and (unsettled := _without_settled(job, moment, build, found)):
        return unsettled
    return job.overview.partitions(build), list_files(job, moment, found)


def _without_settled(job: Job, moment: Moment, build: Build, found: Found) -> _Compared | None:
    listed = {file_version(file): file for file in found.files}
    loaded = ledger.loaded_files(job.output, build)
    settled = {key: version for key, version in loaded if version in listed}
    if not settled or len(loaded) - len(settled) > _MOST_LOOKED_UP:
        return None
    # A version does not say which bucket its file is in, and a key does. So one stays to be keyed.
    sample, _ = settled.popitem()
    wanted = [key for key, _ in loaded if key not in settled]
    known = ledger.unsettled_partitions(job.output, build, wanted)
    skipped = {version for key, version in settled.items() if key not in known}
    rest = [file for version, file in listed.items() if version not in skipped]
    listing = list_files(job, moment, found._replace(files=rest))
    return (known, listing) if sample in listing.partitions else None


def _can_settle(model: Model) -> bool:
    """If a partition is one file, known by its name alone, and no other can take its rows."""
    assert model.partitions
    source = model.partitions.source
    return (
        isinstance(source, Glob)
        and source.partition == "file"
        and not (source.transform_sql or source.last)
        and model.partitions.watermark == "updated_on"
        and model.output.strategy != "partition_overwrite"
    )
