-- A size for each point, in a batch that is `varied`. sizes.py explains what the batch's data holds of them.
--
-- The zset `fitting` indexes its pending points by size. An entry is a size, an index from which the page may have
-- pending points of that size, and the size's label in that page. Entries sort by size, and then with early points last.
-- Such a batch's `open` has the pages whose pending points are not in the index yet.

local SIZE, SIZE_BYTES, LAST_INDEX = '>dI4I4dd', 32, 2 ^ 32 - 1
local prompt_spans = 16 -- that this call may still index at once; claims index the rest

local function decode_size(text)
  local gpus, all_cores, ranks, memory, seconds = struct.unpack(SIZE, text)
  return {
    gpus = gpus, cores = all_cores / math.max(ranks, 1), ranks = ranks > 0 and ranks or nil, memory = memory,
    time_limit = seconds > 0 and seconds or nil,
  }
end

local function page_labels(batch, page)
  return call('HGET', batch_key(batch, 'data'), 'labels:' .. page)
end

-- A function from a label to its size, as text.
local function page_sizes(batch, page)
  local sizes = call('HGET', batch_key(batch, 'data'), 'sizes:' .. page)
  return function(label)
    local at = SIZE_BYTES * ((string.byte(label, 1) - 128) * 128 + string.byte(label, 2))
    return string.sub(sizes, at + 1, at + SIZE_BYTES)
  end
end

local function size_of(batch, page, offset)
  return decode_size(page_sizes(batch, page)(string.sub(page_labels(batch, page), 2 * offset + 1, 2 * offset + 2)))
end

local function size_entry(size, index, label)
  return size .. struct.pack('>I4', LAST_INDEX - index) .. label
end

-- Indexes the pending ones among `letters`, which are the page's from `offset` on.
local function index_sizes(batch, page, offset, letters)
  local labels, size, seen, entries = page_labels(batch, page), page_sizes(batch, page), {}, {}
  for position in string.gmatch(letters, '()p') do
    local own = offset + position - 1
    local label = string.sub(labels, 2 * own + 1, 2 * own + 2)
    if not seen[label] then
      seen[label] = true
      entries[#entries + 1] = '0'
      entries[#entries + 1] = size_entry(size(label), page * PAGE + own, label)
    end
  end
  for first = 1, #entries, 2000 do
    call('ZADD', batch_key(batch, 'fitting'), unpack(entries, first, math.min(first + 1999, #entries)))
  end
end

-- Lets claims find the pending ones among `letters`.
local function open_points(batch, page, offset, letters)
  if batch.varied and #letters <= 512 and prompt_spans > 0 then
    prompt_spans = prompt_spans - 1
    index_sizes(batch, page, offset, letters)
  else
    call('ZADD', batch_key(batch, 'open'), page, page)
  end
end

-- Whether this entry of the batch's data gives points that it has had other sizes, or other labels.
local function is_resizing(batch, name, value)
  local old = (string.find(name, '^sizes:') or string.find(name, '^labels:')) and call('HGET', batch_key(batch, 'data'), name)
  return old and string.sub(value, 1, #old) ~= old
end

-- Has claims index all pages anew.
local function drop_size_index(batch)
  call('UNLINK', batch_key(batch, 'fitting'))
  for page = 0, math.ceil(batch.total / PAGE) - 1 do
    call('ZADD', batch_key(batch, 'open'), page, page)
    if not batch.varied then call('HDEL', batch_key(batch, 'data'), 'sizes:' .. page, 'labels:' .. page) end
  end
end
