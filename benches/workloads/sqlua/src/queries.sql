SELECT kind, count(*), avg(price) FROM item WHERE id % 7 <> {n} % 7 GROUP BY kind ORDER BY 3 DESC
SELECT i.name, sum(s.amount) FROM item i JOIN sale s ON s.item = i.id WHERE i.kind = {n} % 20 GROUP BY 1
SELECT name, rank() OVER (PARTITION BY kind ORDER BY price) FROM item WHERE id BETWEEN {n} AND {n} + 60
WITH RECURSIVE c(x) AS (SELECT 1 UNION ALL SELECT x + 1 FROM c WHERE x < 50 + {n} % 50) SELECT sum(x * x) FROM c
SELECT json_extract(doc, '$.tags[1]'), date(1700000000 + id * 86400, 'unixepoch') FROM item WHERE name LIKE '%{n}%'
SELECT rowid FROM words WHERE words MATCH 'w{n} OR w7' ORDER BY rank LIMIT 5
SELECT id FROM item WHERE kind IN (SELECT day % 20 FROM sale WHERE amount = {n} % 9) EXCEPT SELECT item FROM audit
UPDATE item SET price = price * 1.01 WHERE kind = {n} % 20 AND id % 3 = 0 RETURNING id
