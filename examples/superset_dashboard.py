"""Builds the dashboard of docs/analysts/tools.md in a running Superset, through its REST API.

python examples/superset_dashboard.py SUPERSET_URL DATABASE_URL

It logs in as `admin` with SUPERSET_PASSWORD, and gives Superset the token in HUSHQL_TOKEN.
"""

import json
import os
import sys
from typing import Any

import httpx

SALES = "SELECT ordered_on, channel, region, amount FROM orders JOIN customers USING (customer_id)"


def metric(label: str, sql: str) -> dict[str, str]:
    return {"expressionType": "SQL", "label": label, "sqlExpression": sql}


REVENUE = metric("Revenue", "SUM(amount)")
INTERVAL = [metric("Low", "interval_low(SUM(amount))"), metric("High", "interval_high(SUM(amount))")]
OVER_TIME = {"x_axis": "ordered_on", "show_legend": True}
TILES: dict[str, dict[str, Any]] = {
    "Orders": {"viz_type": "big_number_total", "metric": "count", "y_axis_format": ",d"},
    "Average basket": {"viz_type": "big_number_total", "metric": metric("Basket", "AVG(amount)")},
    "Orders by channel": {"viz_type": "pie", "metric": "count", "groupby": ["channel"], "show_legend": False},
    "Revenue by month": OVER_TIME
    | {
        "viz_type": "echarts_timeseries_line",
        "metrics": [REVENUE],
        "groupby": ["channel"],
        "time_grain_sqla": "P1M",
    },
    "Orders by quarter": OVER_TIME
    | {
        "viz_type": "echarts_timeseries_bar",
        "metrics": ["count"],
        "groupby": ["region"],
        "time_grain_sqla": "P3M",
    },
    "Revenue by region (95% interval)": {
        "viz_type": "table",
        "query_mode": "aggregate",
        "metrics": [REVENUE, *INTERVAL],
        "groupby": ["region"],
    },
}
# The dashboard's time filter takes the place of this one.
ANY_TIME = {
    "expressionType": "SIMPLE",
    "clause": "WHERE",
    "subject": "ordered_on",
    "operator": "TEMPORAL_RANGE",
    "comparator": "No filter",
}


def layout(charts: list[int]) -> dict[str, Any]:
    """Two rows of three."""
    nodes: dict[str, Any] = {
        "ROOT_ID": {"type": "ROOT", "children": ["GRID_ID"]},
        "GRID_ID": {"type": "GRID", "children": ["ROW-0", "ROW-1"]},
    }
    for row, height in enumerate((32, 44)):
        cells = {f"CHART-{chart}": chart for chart in charts[3 * row : 3 * row + 3]}
        nodes[f"ROW-{row}"] = {
            "type": "ROW",
            "children": [*cells],
            "meta": {"background": "BACKGROUND_TRANSPARENT"},
        }
        for name, chart in cells.items():
            meta = {"chartId": chart, "width": 4, "height": height}
            nodes[name] = {
                "type": "CHART",
                "children": [],
                "meta": meta,
                "parents": ["ROOT_ID", "GRID_ID", f"ROW-{row}"],
            }
    return {"DASHBOARD_VERSION_KEY": "v2"} | {name: node | {"id": name} for name, node in nodes.items()}


def filters(dataset: int) -> list[dict[str, Any]]:
    targets = {
        name: {"datasetId": dataset, "column": {"name": name.lower()}} for name in ("Region", "Channel")
    }
    return [
        {
            "id": f"NATIVE_FILTER-{name}",
            "type": "NATIVE_FILTER",
            "name": name,
            "filterType": "filter_select" if target else "filter_time",
            "targets": [target],
            "controlValues": {"multiSelect": True},
            "defaultDataMask": {"extraFormData": {}, "filterState": {}},
            "cascadeParentIds": [],
            "scope": {"rootPath": ["ROOT_ID"], "excluded": []},
        }
        for name, target in (targets | {"Months": {}}).items()
    ]


def build(superset: httpx.Client, database_url: str) -> None:
    def call(method: str, path: str, **body: Any) -> Any:
        reply = superset.request(method, f"/api/v1/{path}", json=body or None)
        if not reply.is_success:
            sys.exit(f"Superset refused {path}: {reply.text}")
        return reply.json()

    login = {"username": "admin", "password": os.environ["SUPERSET_PASSWORD"], "provider": "db"}
    superset.headers["Authorization"] = f"Bearer {call('POST', 'security/login', **login)['access_token']}"
    superset.headers["X-CSRFToken"] = call("GET", "security/csrf_token/")["result"]
    url = httpx.URL(database_url)
    uri = str(url.copy_with(username=url.username, password=os.environ["HUSHQL_TOKEN"]))
    database = call("POST", "database/", database_name="shop", sqlalchemy_uri=uri)["id"]
    dataset = call("POST", "dataset/", database=database, schema="public", table_name="sales", sql=SALES)[
        "id"
    ]
    dashboard = call("POST", "dashboard/", dashboard_title="Shop sales", slug="shop", published=True)["id"]
    place = {"datasource_id": dataset, "datasource_type": "table", "dashboards": [dashboard]}
    charts = []
    for name, tile in TILES.items():
        params = json.dumps(tile | {"datasource": f"{dataset}__table", "adhoc_filters": [ANY_TIME]})
        charts.append(
            call("POST", "chart/", slice_name=name, viz_type=tile["viz_type"], params=params, **place)["id"]
        )
    settings = json.dumps({"native_filter_configuration": filters(dataset)})
    call("PUT", f"dashboard/{dashboard}", position_json=json.dumps(layout(charts)), json_metadata=settings)
    print(superset.base_url.join("/superset/dashboard/shop/"))


if __name__ == "__main__":
    if len(sys.argv) != 3 or not {"SUPERSET_PASSWORD", "HUSHQL_TOKEN"} <= os.environ.keys():
        sys.exit(__doc__)
    with httpx.Client(base_url=sys.argv[1], timeout=120) as client:
        build(client, sys.argv[2])
