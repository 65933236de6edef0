function sweepery_serve()
% Runs points for interpreter.py, in Octave or MATLAB. wire.py describes the form of values.
folder = [getenv('SWEEPERY_INTERPRETER') '/'];
is_octave = exist('OCTAVE_VERSION', 'builtin') > 0;
if is_octave
  crash_dumps_octave_core(false);
  page_screen_output(false);
  warning('off', 'Octave:function-name-clash');
  warning('off', 'backtrace');
end
go = fopen([folder 'go'], 'r');
setup = receive(folder);
try
  work = load_function(setup, is_octave);
  reply(folder, true, {}, {});
catch problem
  reply_error(folder, problem);
end
start = struct('folder', pwd(), 'path', path(), 'warnings', {warning()}, 'files', fopen('all'));
is_plain = setup.may_stay && ~any(cellfun(@(name) exist(name, 'file') || exist(name, 'builtin'), setup.doubtful));
announce(folder, 'done', is_octave);

while ~isempty(fread(go, 1, 'uint8'))
  if ~setup.forks
    announce(folder, 'here', is_octave);
    names = run_point(folder, work, setup, start, is_octave);
    restore(start, names);
    work = load_function(setup, is_octave);
    announce(folder, 'done', is_octave);
    continue
  end
  child = fork();
  if child == 0
    announce(folder, sprintf('%d', getpid()), true);
    run_point(folder, work, setup, start, true);
    if is_plain
      stay(folder, work, setup, start);
    end
    announce(folder, 'done', true);
    kill(getpid(), 9);
  elseif child < 0
    error('Octave could not start a process for the point.');
  end
  % The new child is left alone until the next point, so that how it ended can be read.
  if isfield(start, 'child')
    waitpid(start.child);
  end
  start.child = child;
end
end

function stay(folder, work, setup, start)
again = fopen([folder 'again'], 'r');
start.files = fopen('all');
announce(folder, 'stays', true);
while ~isempty(fread(again, 1, 'uint8'))
  run_point(folder, work, setup, start, true);
  announce(folder, 'stays', true);
end
kill(getpid(), 9);
end

function work = load_function(setup, is_octave)
seed_generators(setup.seed, is_octave);
addpath(setup.folder);
if ~isempty(setup.script)
  evalin('base', ['source(''' strrep(setup.script, '''', '''''') ''');']);
end
if setup.is_local
  work = feval(setup.name);
else
  nargin(setup.name);
  work = str2func(setup.name);
end
% Whatever is parsed now, no point has to parse.
for k = 1:numel(setup.preload)
  try
    [~] = nargin(setup.preload{k});
  catch
  end
end
end

function names = run_point(folder, work, setup, start, is_octave)
request = receive(folder);
names = fieldnames(request{2});
for k = 1:numel(names)
  setenv(names{k}, request{2}.(names{k}));
end
seed_generators(request{1}, is_octave);
outputs = cell(1, numel(setup.outputs));
try
  if isempty(outputs)
    work(request{3:end});
  else
    [outputs{:}] = work(request{3:end});
  end
  reply(folder, true, outputs, setup.outputs);
catch problem
  reply_error(folder, problem);
end
files = fopen('all');
for k = 1:numel(files)
  if ~any(files(k) == start.files)
    fclose(files(k));
  end
end
end

function restore(start, names)
% For MATLAB, which cannot fork.
for k = 1:numel(names)
  setenv(names{k}, '');
end
if ~isempty(get(0, 'children'))
  close('all', 'force');
end
cd(start.folder);
if ~strcmp(path(), start.path)
  path(start.path);
end
warning('on', 'all');
warning(start.warnings);
format();
evalin('base', 'clear variables; clear global; clear functions');
end

function seed_generators(seed, is_octave)
if is_octave
  % With one state for all, their numbers would be related.
  rand('state', [seed 1]);
  randn('state', [seed 2]);
  rande('state', [seed 3]);
  randg('state', [seed 4]);
  randp('state', [seed 5]);
else
  rng(seed, 'twister');
end
end

function announce(folder, word, is_octave)
if is_octave
  fflush(1);
  fflush(2);
end
file = fopen([folder 'news'], 'w');
fprintf(file, '%s\n', word);
fclose(file);
end

function value = receive(folder)
file = fopen([folder 'request'], 'r');
value = read_value(file);
fclose(file);
end

function reply(folder, is_done, values, names)
file = fopen([folder 'reply'], 'w');
write_value(file, is_done, '');
for k = 1:numel(values)
  write_value(file, values{k}, names{k});
end
fclose(file);
end

function reply_error(folder, problem)
% Files that a failed reply left open must not be flushed over this one.
files = fopen('all');
for k = 1:numel(files)
  if strcmp(fopen(files(k)), [folder 'reply'])
    fclose(files(k));
  end
end
frames = cell(1, numel(problem.stack));
for k = 1:numel(frames)
  frames{k} = {problem.stack(k).file, problem.stack(k).line, problem.stack(k).name};
end
reply(folder, false, {problem.message, frames}, {'', ''});
end

function names = number_types()
names = {'double', 'single', 'int8', 'uint8', 'int16', 'uint16', 'int32', 'uint32', 'int64', 'uint64'};
end

function value = read_value(file)
head = fread(file, 2, 'double');
kind = head(1);
if kind == 0
  value = [];
  return
end
shape = fread(file, [1 head(2)], 'double');
if head(2) == 1
  shape = [1 shape];
end
count = prod(shape);
if kind == 14
  value = '';
  if count > 0
    value = fread(file, shape, '*uint8');
    if exist('OCTAVE_VERSION', 'builtin')
      value = char(value);
    else
      value = native2unicode(value, 'UTF-8');
    end
  end
elseif kind == 15
  value = cell(shape);
  for k = 1:count
    value{k} = read_value(file);
  end
elseif kind == 16
  names = read_value(file);
  value = cell(numel(names), count);
  for k = 1:numel(value)
    value{k} = read_value(file);
  end
  value = reshape(cell2struct(value, names(:), 1), shape);
elseif kind == 11
  value = reshape(fread(file, count, 'uint8') ~= 0, shape);
elseif kind > 11
  types = number_types();
  value = cast(fread(file, 2 * count, ['*' types{kind - 11}]), types{kind - 11});
  value = complex(reshape(value(1:2:end), shape), reshape(value(2:2:end), shape));
else
  types = number_types();
  if count == 0
    value = zeros(shape, types{kind});
  else
    value = reshape(fread(file, count, ['*' types{kind}]), shape);
  end
end
end

function write_head(file, kind, shape)
fwrite(file, [kind numel(shape) shape], 'double');
end

function write_value(file, value, where)
if islogical(value) && ~issparse(value)
  write_head(file, 11, size(value));
  fwrite(file, value, 'uint8');
elseif isnumeric(value) && ~issparse(value) && ~isobject(value)
  kind = find(strcmp(class(value), number_types()));
  if isreal(value)
    write_head(file, kind, size(value));
    fwrite(file, full(value), class(value));
  elseif kind <= 2
    write_head(file, kind + 11, size(value));
    fwrite(file, [real(value(:)) imag(value(:))].', class(value));
  else
    error('The result %s holds complex integers, which cannot be stored. Return double() of it.', where);
  end
elseif ischar(value) && ndims(value) == 2
  if size(value, 1) > 1
    write_value(file, num2cell(value, 2), where);
    return
  end
  if ~exist('OCTAVE_VERSION', 'builtin')
    value = unicode2native(value, 'UTF-8');
  end
  write_head(file, 14, numel(value));
  fwrite(file, uint8(value), 'uint8');
elseif iscell(value)
  write_head(file, 15, size(value));
  for k = 1:numel(value)
    write_value(file, value{k}, sprintf('%s{%d}', where, k));
  end
elseif isstruct(value)
  names = fieldnames(value).';
  write_head(file, 16, size(value));
  write_value(file, names, where);
  for k = 1:numel(value)
    for n = 1:numel(names)
      write_value(file, value(k).(names{n}), [where '.' names{n}]);
    end
  end
elseif isa(value, 'string') && isscalar(value)
  write_value(file, char(value), where);
elseif isa(value, 'string')
  write_value(file, cellstr(value), where);
elseif isa(value, 'table')
  write_value(file, table2struct(value), where);
elseif issparse(value)
  error('The result %s is sparse, which cannot be stored. Return full() of it, or what find() gives.', where);
else
  error('The result %s is a %s, which cannot be stored. Return numbers, text, cells or structs.', where, class(value));
end
end
