# People across time and within a month, on CDNOW: python benchmarks/questions.py FOLDER benchmarks/people.yaml
shop:
  new and returning: {keys: 2, sql: "WITH firsts AS (SELECT customer_id, MIN(date) AS first FROM orders GROUP BY 1) SELECT DATE_TRUNC('month', date), DATE_TRUNC('month', date) = DATE_TRUNC('month', first) AS new, COUNT(DISTINCT customer_id) FROM orders JOIN firsts USING (customer_id) GROUP BY 1, 2"}
  cohorts: {keys: 2, sql: "WITH firsts AS (SELECT customer_id, MIN(DATE_TRUNC('month', date)) AS cohort FROM orders GROUP BY 1) SELECT cohort, DATE_TRUNC('month', date), COUNT(DISTINCT customer_id) FROM orders JOIN firsts USING (customer_id) GROUP BY 1, 2"}
  active months: {keys: 1, sql: "SELECT LEAST(months, 4), COUNT(*) FROM (SELECT customer_id, COUNT(DISTINCT DATE_TRUNC('month', date)) AS months FROM orders GROUP BY 1) GROUP BY 1"}
  last seen: {keys: 1, sql: "SELECT DATE_TRUNC('month', l), COUNT(*) FROM (SELECT customer_id, MAX(date) l FROM orders GROUP BY 1) GROUP BY 1"}
  first seen: {keys: 1, sql: "SELECT DATE_TRUNC('month', l), COUNT(*) FROM (SELECT customer_id, MIN(date) l FROM orders GROUP BY 1) GROUP BY 1"}
  lapsed: {keys: 0, sql: "SELECT COUNT(*) FROM (SELECT customer_id FROM orders GROUP BY 1 HAVING MAX(date) < DATE '1998-01-01')"}
  in both years: {keys: 0, sql: "SELECT COUNT(DISTINCT customer_id) FROM orders WHERE YEAR(date)=1997 AND customer_id IN (SELECT customer_id FROM orders WHERE YEAR(date)=1998)"}
  never came back: {keys: 0, sql: "SELECT COUNT(DISTINCT customer_id) FROM orders o WHERE date < '1997-04-01' AND NOT EXISTS (SELECT 1 FROM orders p WHERE p.customer_id=o.customer_id AND p.date >= '1997-04-01')"}
  in two months: {keys: 0, sql: "SELECT COUNT(*) FROM (SELECT customer_id FROM orders WHERE date BETWEEN '1997-03-01' AND '1997-03-31' INTERSECT SELECT customer_id FROM orders WHERE date BETWEEN '1997-04-01' AND '1997-04-30')"}
  next month: {keys: 1, sql: "SELECT DATE_TRUNC('month', a.date), COUNT(DISTINCT a.customer_id) FROM orders a JOIN orders b ON a.customer_id=b.customer_id AND DATE_TRUNC('month', b.date) = DATE_TRUNC('month', a.date) + INTERVAL 1 MONTH GROUP BY 1"}
  cohorts by quarter: {keys: 2, sql: "WITH f AS (SELECT customer_id, MIN(date) f FROM orders GROUP BY 1) SELECT DATE_TRUNC('quarter', f), DATE_DIFF('quarter', f, date), COUNT(DISTINCT customer_id) FROM orders JOIN f USING (customer_id) GROUP BY ALL"}
  months since the first: {keys: 1, sql: "WITH f AS (SELECT customer_id, MIN(date) f FROM orders GROUP BY 1) SELECT DATE_DIFF('month', f, date), COUNT(DISTINCT customer_id) FROM orders JOIN f USING (customer_id) GROUP BY ALL"}
  active quarters: {keys: 1, sql: "SELECT q, COUNT(*) FROM (SELECT customer_id, COUNT(DISTINCT DATE_TRUNC('quarter', date)) q FROM orders GROUP BY 1) GROUP BY 1"}
  mean active months: {keys: 0, sql: "SELECT AVG(months) FROM (SELECT customer_id, COUNT(DISTINCT DATE_TRUNC('month', date)) AS months FROM orders GROUP BY 1)"}
  back after a gap: {keys: 1, sql: "WITH m AS (SELECT DISTINCT customer_id, DATE_TRUNC('month', date) m FROM orders), l AS (SELECT m, LAG(m) OVER (PARTITION BY customer_id ORDER BY m) p FROM m) SELECT m, COUNT(*) FILTER (WHERE p < m - INTERVAL 1 MONTH) FROM l GROUP BY 1"}
  orders a buyer in a month: {keys: 1, sql: "SELECT LEAST(n, 4), COUNT(*) FROM (SELECT customer_id, COUNT(*) AS n FROM orders WHERE date >= DATE '1997-03-01' AND date < DATE '1997-04-01' GROUP BY 1) GROUP BY 1"}
  mean orders by month: {keys: 1, sql: "SELECT m, AVG(n) FROM (SELECT customer_id, DATE_TRUNC('month', date) m, COUNT(*) AS n FROM orders GROUP BY 1,2) GROUP BY 1"}
  spend in a month: {keys: 1, sql: "SELECT CASE WHEN s<20 THEN 'a' WHEN s < 50 THEN 'b' WHEN s<100 THEN 'c' ELSE 'd' END, COUNT(DISTINCT customer_id) FROM (SELECT customer_id, SUM(dollar_value) s FROM orders WHERE YEAR(date)=1997 AND MONTH(date)=2 GROUP BY 1) GROUP BY 1"}
  repeat buyers by month: {keys: 1, sql: "SELECT m, COUNT(DISTINCT customer_id) FROM (SELECT customer_id, DATE_TRUNC('month', date) m FROM orders GROUP BY 1,2 HAVING COUNT(customer_id) > 1) GROUP BY 1"}
  median spend: {keys: 0, sql: "SELECT MEDIAN(s), AVG(s) FROM (SELECT customer_id, SUM(dollar_value) s FROM orders WHERE date BETWEEN '1997-02-01' AND '1997-02-28' GROUP BY 1)"}
  share who repeat: {keys: 1, sql: "WITH t AS (SELECT customer_id, DATE_TRUNC('month', date) m, COUNT(*) AS n FROM orders GROUP BY 1,2) SELECT m, AVG(CASE WHEN n>1 THEN 1.0 ELSE 0 END) FROM t GROUP BY 1"}
