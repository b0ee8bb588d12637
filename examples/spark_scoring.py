"""Score a Parquet or CSV table on Spark. Each executor needs deepcross installed, and nothing else of the model.

spark-submit examples/spark_scoring.py MODEL DATA OUT --keep user,campaign
"""

import argparse

from pyspark.sql import DataFrame, SparkSession
from pyspark.sql.types import DoubleType, StringType, StructField, StructType

import deepcross


def score(model: deepcross.Model, rows: DataFrame, keep: list[str]) -> DataFrame:
    """The kept columns and the probabilities. A broadcast reaches each executor once, however many tasks it runs."""
    shared = rows.sparkSession.sparkContext.broadcast(model)
    added = [StructField("probability", DoubleType())]
    if len(model.classes) > 2:
        added = [StructField(f"probability_{name}", DoubleType()) for name in model.classes]
        added.append(StructField("prediction", StringType()))
    schema = StructType([rows.schema[name] for name in keep] + added)
    return rows.mapInArrow(lambda batches: shared.value.predict_batches(batches, keep=keep), schema)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("model")
    parser.add_argument("data")
    parser.add_argument("out", help="a new folder of Parquet files")
    parser.add_argument("--keep", type=lambda names: names.split(","), default=[], help="columns to copy")
    args = parser.parse_args()
    spark = SparkSession.builder.appName("deepcross").getOrCreate()
    # Without a schema Spark reads a CSV's cells as text, which keeps ids such as 007 as they are.
    table = spark.read.csv(args.data, header=True, escape='"') if ".csv" in args.data else spark.read.parquet(args.data)
    score(deepcross.load(args.model), table, args.keep).write.parquet(args.out)
    spark.stop()
