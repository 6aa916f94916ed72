# Customers who opted in, weighted to all customers: see docs/owners/weights.md.
dataset: telco
budget: {epsilon: 20}

tables:
  customers:
    unit: customerID
    keep_rows: 0d
    columns:
      Contract: {values: [Month-to-month, One year, Two year]}
      SeniorCitizen: integer
      Churn: text
  census: {public: true}

rollups:
  churn:
    sql: SELECT Contract, SeniorCitizen, Churn, COUNT(*) FROM customers GROUP BY ALL
    bounds: {COUNT(*): 1}

weights:
  everyone:
    table: customers
    features: [Contract, SeniorCitizen]
    population: census
