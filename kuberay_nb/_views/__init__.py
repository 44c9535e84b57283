"""Pure views: records in; HTML, SVG, plotly figures and DataFrames out.

`panels` lists the dashboard's panels, and says how to add one. `markup` has the pieces that every
view is built from, and `css/` their styles.
"""
