"""The work on rows, run on Apache Spark. Only `cluster.start` needs pyspark to be installed."""
