"""Run the manual's recipes for Dask and DuckDB on a table that is larger than their memory.

    python benchmarks/engines.py [--files 60]

The table is written to a temporary folder as Parquet files, of which every tenth is empty. Most of
it is a column of notes, which the engines must carry along. Their answers are compared, row by row,
with those of ``predict``. Needs Linux.
"""

import argparse
import tempfile
import time
from pathlib import Path

import dask.dataframe as dd
import duckdb
import numpy as np
import pandas as pd
from dask import delayed
from distributed import Client, LocalCluster

from sklearn_twostage import MultiStageClassifier, MultiStageScorecard

ROWS_A_FILE, NOTE_LENGTH, ILL_SHARE = 3000, 8000, 0.002
N_WORKERS, WORKER_MB, DUCKDB_MB = 2, 600, 400
PRICES, COLUMNS = {"blood": 0.02, "scan": 0.1}, ["age", "blood", "scan"]
SETTINGS = {"costly_features": list(PRICES), "cost_matrix": [[0, 1], [250, 0]], "random_state": 0}


def patients(k):
    rng, n = np.random.default_rng(k), ROWS_A_FILE
    ill = rng.random(n) < ILL_SHARE
    known = {"id": k * n + np.arange(n), "ill": ill, "age": rng.normal(50 + 15 * ill, 10)}
    known |= {"blood": rng.normal(2 * ill), "scan": rng.normal(3 * ill)}
    known["note"] = [f"Patient {key}".ljust(NOTE_LENGTH, ".") for key in known["id"]]
    return pd.DataFrame(known)[: 0 if k % 10 == 5 else n]


def draw(part, rates):
    rate = part["ill"].map(rates).astype(float)
    luck = pd.util.hash_pandas_object(part["id"], index=False) / 2**64
    return part.assign(weight=1 / rate)[luck < rate]


def serve(part, model):
    done = model.acquire(part.drop(columns=list(PRICES)), lambda test, rows: part[test].iloc[rows])
    return done.table.assign(prediction=done.predictions, spend=done.spend)


def fitted(kind, sample):
    model = kind(PRICES, **SETTINGS)
    return model.fit(sample[COLUMNS], sample["ill"], sample_weight=sample["weight"])


def peak_mb():
    """Unlike ``getrusage``, this does not inherit the peak of the parent process."""
    return int(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0]) * 1024 / 1e6


def on_dask(folder):
    with (
        LocalCluster(
            n_workers=N_WORKERS,
            threads_per_worker=1,
            processes=True,
            memory_limit=f"{WORKER_MB}MB",
            host="127.0.0.1",
            dashboard_address="127.0.0.1:0",
            local_directory=folder / "dask",
        ) as cluster,
        Client(cluster) as client,
    ):
        workers, start = set(client.nthreads()), time.perf_counter()
        table = dd.read_parquet(folder / "past")
        rates = (1500 / table["ill"].value_counts(split_out=1).compute()).clip(upper=1).to_dict()
        sample = table[["id", "ill", *COLUMNS]].map_partitions(draw, rates).compute()
        print(
            f"Dask drew {len(sample):,} rows, {sample['ill'].sum():,} of them ill, in "
            f"{time.perf_counter() - start:.1f} s"
        )
        model, start = fitted(MultiStageClassifier, sample), time.perf_counter()
        answers = table.map_partitions(serve, delayed(model), meta=serve(patients(0)[:0], model))
        answers.to_parquet(folder / "dask answers", use_dictionary=False)
        print(
            f"Dask served in {time.perf_counter() - start:.1f} s. Workers peaked at "
            f"{max(client.run(peak_mb).values()):.0f} of {WORKER_MB} MB, and "
            f"{len(workers - set(client.nthreads()))} restarted"
        )
    return model, sample


def on_duckdb(folder, card, past):
    settings = {"memory_limit": f"{DUCKDB_MB}MB", "threads": 1, "preserve_insertion_order": False}
    db = duckdb.connect(config={**settings, "temp_directory": str(folder / "duckdb")})
    start, files = time.perf_counter(), db.read_parquet(str(folder / "past" / "*.parquet"))
    files.select("* EXCLUDE (blood, scan)").create_view("new")
    db.execute("""
        CREATE TABLE results (id BIGINT, test TEXT, result DOUBLE);
        CREATE VIEW patients AS FROM new LEFT JOIN
            (PIVOT results ON test IN ('blood', 'scan') USING first(result) GROUP BY id) USING (id)
    """)
    served = db.sql(card.to_sql("patients", dialect="duckdb"))
    while len(orders := served.filter("next_purchase NOTNULL").select("id, next_purchase").df()):
        for test, rows in orders.groupby("next_purchase"):
            db.append("results", rows.assign(result=past.loc[rows["id"], test].to_numpy()))
    served.to_parquet(str(folder / "duckdb answers"), row_group_size=ROWS_A_FILE)
    print(f"DuckDB served in {time.perf_counter() - start:.1f} s, within {DUCKDB_MB} MB")


def compare(path, model, past):
    answers = pd.read_parquet(path, columns=["id", "prediction", *PRICES]).set_index("id")
    answers, table = answers.sort_index(), past[COLUMNS]
    assert answers.index.equals(past.index), "rows were lost or repeated"
    bought = answers[list(PRICES)].notna().to_numpy()
    differ = (answers["prediction"] != model.predict(table)).to_numpy()
    differ = differ | (bought != model.purchases(table)).any(axis=1)
    print(f"{path.name}: {bought.sum():,} tests bought, {differ.sum()} rows differ from predict")


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--files", type=int, default=60)
    n_files = parser.parse_args().files
    with tempfile.TemporaryDirectory() as name:
        folder, size = Path(name), 0
        (folder / "past").mkdir()
        for k in range(n_files):
            part = patients(k)
            part.to_parquet(folder / "past" / f"{k:04}.parquet", index=False, use_dictionary=False)
            size += part.memory_usage(deep=True).sum()
        past = pd.read_parquet(folder / "past", columns=["id", "ill", *COLUMNS]).set_index("id")
        print(f"{len(past):,} rows, {past['ill'].sum():,} ill, {size / 1e6:,.0f} MB in memory")
        model, sample = on_dask(folder)
        compare(folder / "dask answers", model, past)
        on_duckdb(folder, card := fitted(MultiStageScorecard, sample), past)
        compare(folder / "duckdb answers", card, past)


if __name__ == "__main__":
    main()
