"""Pure views: records in; HTML, SVG, plotly figures and DataFrames out."""
