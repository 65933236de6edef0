[how, n] = deal(argv(){1}, str2double(argv(){2}));
function fit(n), error("diverged at step %d", n); end
switch how
  case "error", fit(n);
  case "index", zeros(1, 3)(n + 3)
  case "shape", ones(2, n + 2) * ones(2, 2)
  case "missing", nothing(n)
  case "syntax", eval("x = (1 +* 2");
end
