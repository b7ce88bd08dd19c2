// The page loads uPlot as a classic script, which defines a global.
import Library = require("uplot");

export = Library;
export as namespace uPlot;
