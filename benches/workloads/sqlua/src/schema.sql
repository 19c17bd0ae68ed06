CREATE TABLE item(id INTEGER PRIMARY KEY, kind INT, name TEXT, price REAL, doc TEXT);
CREATE INDEX item_kind ON item(kind, price);
CREATE TABLE sale(item INT, day INT, amount INT);
CREATE TABLE audit(item INT, note TEXT);
CREATE TRIGGER log AFTER UPDATE ON item BEGIN INSERT INTO audit VALUES(new.id, printf('%.2f', new.price)); END;
CREATE VIRTUAL TABLE words USING fts5(body);
