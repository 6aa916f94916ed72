-- A script for either shop policy. Run it with: hushql shell shop --file examples/report.sql
\epsilon 0.5

SELECT DATE_TRUNC('quarter', ordered_on) AS quarter, SUM(amount) AS revenue
FROM orders
GROUP BY quarter
ORDER BY quarter;

SELECT region, AVG(amount) AS basket
FROM orders JOIN customers USING (customer_id)
WHERE channel IN ('web', 'app')
GROUP BY region;

\budget
