"""pg_catalog and information_schema, made from the public schema. No row of any table comes near."""
