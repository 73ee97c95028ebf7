//! Certificates made by Mosquitto's and PostgreSQL's own recipes.
