# Tables that stay on devices. Each rollup is the SQL of a federated round: see docs/owners/federated.md.
dataset: fleet
budget: {epsilon: 20, delta: 1.0e-5}
seal: {epsilon: 1, delta: 1.0e-7}

tables:
  usage:
    unit: device
    time: {column: day, chunk: month, from: 2024-01-01}
    columns:
      os: {values: [android, ios]}
      minutes: {type: integer, min: 0, max: 1000}
      search: text
  predictions:
    unit: device
    columns:
      score: {type: double, min: 0, max: 1}
      label: boolean

rollups:
  screen_time:
    noise: seal
    sql: SELECT os, COUNT(*), AVG(minutes), STDDEV(minutes), MEDIAN(minutes) FROM usage GROUP BY os
  searches:
    noise: seal
    sql: SELECT LOWER(search), COUNT(*) FROM usage WHERE search IS NOT NULL GROUP BY 1
  quality:
    noise: seal
    bounds: {COUNT(*): 1}  # One example from each device, which makes the smallest reports.
    sql: >
      SELECT CAST(label AS BOOLEAN) AS positive, LEAST(FLOOR(score * 20), 19) AS bin, COUNT(*)
      FROM predictions WHERE score IS NOT NULL AND label IS NOT NULL GROUP BY 1, 2
