"""Where the owner's data lives, other than in local files: databases and buckets."""
