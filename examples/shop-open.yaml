# The shop of shop.yaml, with its rows kept: any supported SQL runs, and not only what a rollup covers.
# `hushql seal HOME --before 2024-07-01` then deletes the first half of the year's orders, and one
# query can span the sealed and the open months.
dataset: shop
budget: {epsilon: 50, delta: 1.0e-4}
query: {epsilon: 1, delta: 1.0e-6, max_epsilon: 5}
seal: {epsilon: 1}

tables:
  customers:
    unit: customer_id
    keep_rows: forever  # A table must be kept at least as long as those that join it in a rollup.
    ignore: [email]
    columns:
      customer_id: text
      region: {type: text, values: [north, east, south, west]}

  orders:
    unit: customer_id
    time: {column: ordered_on, chunk: month, from: 2024-01-01, to: 2024-12-31}
    keep_rows: forever  # With 90d, each month would be sealed 90 days after it ends.
    columns:
      customer_id: text
      ordered_on: date
      channel: {type: text, values: [web, app, store]}
      items: integer
      amount: decimal(10,2)

rollups:
  sales:
    sql: >
      SELECT channel, COUNT(*), SUM(amount), MEDIAN(amount), COUNT(DISTINCT customer_id)
      FROM orders GROUP BY ALL
  sales_by_region:
    sql: >
      SELECT region, channel, COUNT(*), SUM(amount)
      FROM orders JOIN customers USING (customer_id) GROUP BY ALL
