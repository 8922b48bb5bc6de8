"""The file browser: a job's folder, with a preview of the file under the cursor."""
