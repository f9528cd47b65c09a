"""Arrays of many short rows, such as points, boxes and pixels, taken apart into their columns."""
