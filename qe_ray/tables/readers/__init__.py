"""One module for each kind of file. Each yields pieces: runs of rows under the columns of the file."""
