SELECT COUNT(*) FROM (SELECT pid FROM t GROUP BY 1 HAVING MAX(day) < DATE '2024-01-15'); -- ! finer time
SELECT f, COUNT(*) FROM (SELECT pid, MIN(day) f FROM t GROUP BY 1) GROUP BY 1; -- ! finer time
SELECT AVG(DATE_DIFF('day', f, l)) FROM (SELECT pid, MIN(day) f, MAX(day) l FROM t GROUP BY 1); -- ! finer time
SELECT COUNT(*) FROM (SELECT pid, MIN(day) f, MAX(day) l FROM t GROUP BY 1) WHERE f < l; -- ! finer time
SELECT COUNT(DISTINCT pid) FROM t JOIN (SELECT pid, MIN(day) f FROM t GROUP BY 1) USING (pid) WHERE day > f + INTERVAL 1 MONTH; -- ! finer time
SELECT COUNT(DISTINCT pid) FROM (SELECT pid, ROW_NUMBER() OVER (PARTITION BY pid ORDER BY day) n FROM t) WHERE n > 1; -- ! finer time
SELECT COUNT(DISTINCT pid) FROM (SELECT pid, ROW_NUMBER() OVER (PARTITION BY pid ORDER BY day) n FROM t) WHERE n = 2; -- ! sealed
SELECT COUNT(*) FROM t JOIN (SELECT pid, MIN(day) f FROM t GROUP BY 1) USING (pid) WHERE day = f; -- ! sealed
SELECT COUNT(*) FROM (SELECT pid FROM t GROUP BY 1 HAVING COUNT(*) > 1); -- ! can't be added up over several
SELECT COUNT(*) FROM (SELECT pid FROM t GROUP BY 1 HAVING COUNT(DISTINCT day) > 1); -- ! can't be added up over several
SELECT AVG(s) FROM (SELECT pid, QUARTER(day), SUM(y) s FROM t GROUP BY ALL); -- ! divide SUM(...) by COUNT(DISTINCT ...)
SELECT MONTH(f), SUM(y) FROM t JOIN (SELECT pid, MIN(day) f FROM t GROUP BY 1) USING (pid) GROUP BY 1; -- ! sealed
SELECT YEAR(f), COUNT(*) FROM (SELECT pid, MIN(day) f FROM t WHERE pid > 5 GROUP BY 1) GROUP BY 1; -- ! sealed
SELECT MEDIAN(n) FROM (SELECT pid, COUNT(DISTINCT m) n FROM t GROUP BY 1); -- ! no quantiles
