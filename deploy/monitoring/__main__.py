"""Writes the generated files, or with --check says which are stale."""

import argparse
import json
import sys
from pathlib import Path

import yaml
from grafana_foundation_sdk.cog.encoder import JSONEncoder

from deploy.monitoring.alerts import rule_file
from deploy.monitoring.dashboards import DASHBOARDS

HEADER = "# Generated from deploy/monitoring/ by `make dashboards`. Do not edit.\n"
# Twice each, because a chart cannot read files outside its folder.
DASHBOARD_FOLDERS = ("deploy/grafana/dashboards", "helm/files/dashboards")
RULE_FILES = ("deploy/prometheus/alerts.yml", "helm/files/alerts.yml")


def generated(root: Path) -> dict[Path, str]:
    rules = HEADER + yaml.safe_dump(rule_file(), sort_keys=False, width=1000)
    files = {root / name: rules for name in RULE_FILES}
    for make in DASHBOARDS:
        dashboard = make().build()
        text = json.dumps(dashboard, cls=JSONEncoder, indent=1, sort_keys=True) + "\n"
        files |= {root / folder / f"{dashboard.uid}.json": text for folder in DASHBOARD_FOLDERS}
    return files


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--check", action="store_true")
    parser.add_argument("--root", type=Path, default=Path(__file__).parents[2])
    options = parser.parse_args()
    files = generated(options.root)
    present = {path for folder in DASHBOARD_FOLDERS for path in (options.root / folder).glob("*.json")}
    stale = [path for path, text in files.items() if not path.exists() or path.read_text() != text]
    stale += present - files.keys()
    if options.check and stale:
        sys.exit("run `make dashboards`; these are stale:\n" + "\n".join(map(str, stale)))
    for path in stale:
        if path in files:
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(files[path])
        else:
            path.unlink()


main()
