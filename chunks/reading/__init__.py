"""Reading the owner's files. After a seal a misread can't be repaired, so read exactly or stop."""

from chunks.reading.fields import Expected
from chunks.reading.paths import digest, expand
from chunks.reading.read import ReadReport, read_file
from chunks.reading.sample import Sample, sample_file
from chunks.reading.source import Progress

__all__ = ["Expected", "Progress", "ReadReport", "Sample", "digest", "expand", "read_file", "sample_file"]
