"""Build the table of patients from TCGA's public files. Needs mlstan's `kidney` extra.

The data is from the TCGA Research Network and the MD Anderson RPPA core, by way of RTCGA.
"""

import argparse
import hashlib
import json
import warnings
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pooch
import rdata

TUMORS = ("KIRC", "KIRP", "UCEC")
# The column of each protein in the table, by its column in the RPPA files.
PROTEINS = frozendict({"p-cadherin": "pcadherin", "gab2": "gab2", "her3_py1289": "her3_py1298"})
COMMITS = frozendict(
    {
        "RPPA": "a82a4e3da6c2c4d5de62d889805a77b49021fc71",
        "clinical": "6abf602ac532d835fde1660789e3c5b721f89e9d",
    }
)
CHECKSUMS = frozendict(
    {
        "KIRC.RPPA": "61bf44e04da93680a94d3085db61537385dad637a4f782918d93445627b44df6",
        "KIRC.clinical": "7eb617eca3129be29a734d32166a2d117eb9025fa661b9d9acdaf21081694938",
        "KIRP.RPPA": "77cb9054a83d7fb183fe54bd4cb70d22b30f5a6da0af26372a2ebb5c534edc89",
        "KIRP.clinical": "04e3864a1bb587880e66bb01d2e41c7a0ab8e08ce17f150edc2444db3b09275a",
        "UCEC.RPPA": "917ccec61d6e081f5edc2886440342d6d613944087297fad74c6c9a76bfb4964",
        "UCEC.clinical": "5c7e9f33b38d24387b04448a96d2c65657b0f0890c2c1c4024fb4ebf8f46af76",
    }
)
URL_TEMPLATE = "https://raw.githubusercontent.com/RTCGA/RTCGA.{kind}.20160128/{commit}/data/{file}"
# The fields of a TCGA sample barcode, and the sample type of a primary solid tumor.
PATIENT_FIELD, SAMPLE_TYPE_FIELD = slice(12), slice(13, 15)
PRIMARY_TUMOR = "01"


def _read_rda_table(tumor: str, kind: str, directory: Path | None) -> pd.DataFrame:
    """Read the "RPPA" or "clinical" table of `tumor`, and verify the file's SHA-256."""
    file_name, checksum = f"{tumor}.{kind}.20160128.rda", CHECKSUMS[f"{tumor}.{kind}"]
    if directory is None:
        url = URL_TEMPLATE.format(kind=kind, commit=COMMITS[kind], file=file_name)
        cache_directory = pooch.os_cache("mlstan-tcga")
        path = Path(pooch.retrieve(url, f"sha256:{checksum}", file_name, cache_directory))
    else:
        path = directory / file_name
        if hashlib.sha256(path.read_bytes()).hexdigest() != checksum:
            raise ValueError(f"The SHA-256 of {path} is not {checksum}. Download the file again.")
    with warnings.catch_warnings(action="ignore"):  # The files do not state their encoding.
        (table,) = rdata.read_rda(path).values()
    return table.rename(columns=str.lower)


def _load_tumor_patients(tumor: str, directory: Path | None) -> pd.DataFrame:
    samples = _read_rda_table(tumor, "RPPA", directory)
    barcodes = samples["bcr_patient_barcode"].astype(str).str.upper()
    proteins = samples[list(PROTEINS)].rename(columns=dict(PROTEINS))
    proteins["patient"] = barcodes.str[PATIENT_FIELD]
    primary_proteins = proteins[barcodes.str[SAMPLE_TYPE_FIELD] == PRIMARY_TUMOR]

    clinical = _read_rda_table(tumor, "clinical", directory)
    is_dead = (clinical["patient.vital_status"] == "dead").fillna(False)
    follow_up_days = clinical["patient.days_to_last_followup"]
    days = clinical["patient.days_to_death"].where(is_dead, follow_up_days)
    survival = pd.DataFrame(
        {
            "tumor": tumor,
            "patient": clinical["patient.bcr_patient_barcode"].astype(str).str.upper(),
            "days": pd.to_numeric(days).astype(float),
            "event": is_dead.astype(int),
        }
    )
    return survival.merge(primary_proteins, on="patient").sort_values("patient")


def load_patients(directory: Path | None = None) -> pd.DataFrame:
    """Return one row for each patient, from the six files in `directory` or from a download."""
    tables = [_load_tumor_patients(tumor, directory) for tumor in TUMORS]
    return pd.concat(tables, ignore_index=True)


def build_row_data(patients: pd.DataFrame, tumor: str) -> dict[str, Any]:
    """Return the data of rows.stan for `tumor`. As in the paper, it has only the deaths."""
    deaths = patients[(patients["tumor"] == tumor) & (patients["event"] == 1)]
    x = deaths[list(PROTEINS.values())].to_numpy()
    return {"N": len(deaths), "X": x, "log_days": np.log(deaths["days"].to_numpy())}


def compute_sufficient_statistics(patients: pd.DataFrame, tumor: str) -> dict[str, Any]:
    """Return the data of statistics.stan for `tumor`."""
    data = build_row_data(patients, tumor)
    x, y = np.column_stack([np.ones(data["N"]), data["X"]]), data["log_days"]
    return {"N": data["N"], "XtX": (x.T @ x).tolist(), "Xty": (x.T @ y).tolist(), "yty": y @ y}


def main() -> None:
    """Write kidney.csv and the sufficient statistics of each tumor to a new directory."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("out", type=Path, help="a new directory for kidney.csv and the statistics")
    parser.add_argument(
        "--folder",
        dest="input_directory",
        type=Path,
        metavar="DIR",
        help="the directory of the six .rda files (default: download them)",
    )
    options = parser.parse_args()
    patients = load_patients(options.input_directory)
    options.out.mkdir(parents=True)
    patients.to_csv(options.out / "kidney.csv", index=False)
    for tumor in TUMORS:
        text = json.dumps(compute_sufficient_statistics(patients, tumor))
        (options.out / f"{tumor.lower()}.json").write_text(text + "\n")


if __name__ == "__main__":
    main()
