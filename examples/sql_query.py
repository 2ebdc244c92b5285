"""Let a model write only queries over one database's tables and columns, and have SQLite run them."""

import json
import sqlite3

from transformers import AutoModelForCausalLM, AutoTokenizer

from gen_client import Grammar, MaskClient, generate

NAME = "HuggingFaceTB/SmolLM2-135M-Instruct"
model = AutoModelForCausalLM.from_pretrained(NAME, dtype="float32")
client = MaskClient(AutoTokenizer.from_pretrained(NAME))

database = sqlite3.connect(":memory:")
database.executescript("""
    CREATE TABLE people (name TEXT, age INTEGER, city TEXT);
    INSERT INTO people VALUES ('Maria', 34, 'Lisbon'), ('Tom', 19, 'Leeds');
    CREATE TABLE books (title TEXT, year INTEGER);
    INSERT INTO books VALUES ('Emma', 1815), ('Ulysses', 1922);
""")
tables = dict(database.execute("SELECT name, sql FROM sqlite_schema WHERE type = 'table'"))


def query_over(table):
    """A use of the template below, with the table's own columns."""
    columns = [json.dumps(name) for (name,) in database.execute("SELECT name FROM pragma_table_info(?)", [table])]
    return f"select{{{json.dumps(table)}, {' | '.join(columns)}}}"


grammar = Grammar(f"""
start: ({" | ".join(map(query_over, tables))}) ";"
select{{name, column}}: "SELECT " ("*" | column (", " column)*) " FROM " table{{name}} [" WHERE " test{{column}}]
table{{name}}[capture]: name
test{{column}}: column (" = " | " < " | " > ") VALUE [(" AND " | " OR ") test{{column}}]
VALUE: /[0-9]{{1,9}}/ | /'[A-Za-z ]*'/
""")

for question in ["What are the names of the people older than 30?", "Which books have a year before 1900?"]:
    prompt = "\n".join([*tables.values(), f"Write one SQL query. {question}"])
    result = generate(model, client, prompt, guide=grammar, max_new_tokens=32, fit=True)
    print(f"{result.text} reads {result.captures['table'][0].text}: {database.execute(result.text).fetchall()}")
