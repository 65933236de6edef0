-- Moves chosen points of one page to pending (retry), blocked, cancelled or freed.
-- args: batch, page, runs, from (letters), to (p, b, c or x), afresh (forget their attempts), hold
-- Returns how many moved, how many are running and so could not, and the blobs and stretches of packs that nothing
-- uses now.

for from in string.gmatch(args.from, '.') do check_change(from, args.to) end
local batch = live_batch(args.batch)
if not batch then return reply({gone = true}) end
if batch.stopped and args.to ~= 'x' then return reply({stopped = true}) end
local page, reopens = args.page, args.to == 'p' or args.to == 'b'
if reopens and batch.references then args.to = 'b' end
if args.hold or (batch.feeds and string.find(args.from, '[dfcs]')) then
  if not keep_hold(args.hold) then return reply({unheld = true}) end
end
if page < (batch.freed_pages or 0) then return reply({moved = 0, running = 0, blobs = {}}) end
local states = page_states(batch, page)
local has_tries = call('EXISTS', page_key(batch, page, 'tries')) == 1
local has_curves = call('EXISTS', page_key(batch, page, 'curves')) == 1
local moved, running, unused, blobs, gaps, forgiven = 0, 0, {}, {}, {}, {}

local function forget_tries(offset)
  local count = load_tries(batch, page, offset).n
  if count == 0 then return end
  forget_attempts(batch, page, offset, math.max(1, count - HISTORY + 1), count)
  call('HDEL', page_key(batch, page, 'tries'), offset)
end

local function move(offset, count, from)
  if from == 'd' then
    local owners = call('GETRANGE', page_key(batch, page, 'owners'), 4 * offset, 4 * (offset + count) - 1)
    for at = 1, #owners, 4 do
      local number = struct.unpack('<I4', owners, at)
      unused[number] = (unused[number] or 0) + 1
    end
  end
  if has_tries and (args.afresh or args.to ~= 'c') then
    for each = offset, offset + count - 1 do
      if args.afresh then forget_tries(each) else forgiven[#forgiven + 1] = each end
    end
  end
  if has_curves and args.afresh then
    for each = offset, offset + count - 1 do forget_curve(batch, page, each) end
  end
  -- A freed failure must still count as one, so it keeps its letter.
  set_states(batch, page, offset, count, from, args.to == 'x' and from ~= 'd' and from or args.to)
  moved = moved + count
end

local reached = 0 -- runs ascend, and a point that is named twice moves once
for i = 1, #args.runs, 2 do
  local first = math.max(args.runs[i], reached)
  reached = math.max(reached, args.runs[i] + args.runs[i + 1])
  local chosen = string.sub(states, first + 1, reached)
  running = running + select(2, string.gsub(chosen, 'r', ''))
  for from in string.gmatch(args.from, '.') do
    for start, run in string.gmatch(chosen, '()(' .. from .. '+)') do move(first + start - 1, #run, from) end
  end
end
forgive_tries(batch, page, forgiven)

for number, count in pairs(unused) do
  local refs = unpacked(call('HGET', page_key(batch, page, 'refs'), number))
  if call('HINCRBY', batch_key(batch, 'codes'), refs[2], -count) == 0 then call('HDEL', batch_key(batch, 'codes'), refs[2]) end
  refs[1] = refs[1] - count
  if refs[1] > 0 then
    call('HSET', page_key(batch, page, 'refs'), number, pack(refs))
  else
    for _, part in ipairs({'refs', 'blocks', 'logs'}) do call('HDEL', page_key(batch, page, part), number) end
    count_bytes(batch, -(refs[5] or 0), -(refs[6] or 0))
    local stretch = refs[7]
    if stretch and call('HINCRBY', batch_key(batch, 'packs'), stretch[1], -1) > 0 then
      gaps[#gaps + 1] = {stretch[1], stretch[2], stretch[3]}
    elseif stretch then
      call('HDEL', batch_key(batch, 'packs'), stretch[1])
      table.insert(refs[3], stretch[1])
    end
    for _, name in ipairs(refs[3]) do
      drop_blob(batch, name)
      blobs[#blobs + 1] = name
    end
  end
end

if moved > 0 and args.to ~= 'x' then
  call('HINCRBY', batch_key(batch, 'versions'), page, 1)
  if next(unused) then batch.started_over = now end
  if args.to == 'b' then queue_review(batch, page * PAGE + args.runs[1], math.min(batch.total, page * PAGE + reached)) end
  if reopens then batch.old_failures = math.min(batch.failed, batch.settled and batch.failed or batch.old_failures or 0) end
  if reopens then dismiss_proposer(batch) end
  local was_settled = batch.settled
  if was_settled and reopens then await_earlier(batch) end
  refresh(batch)
  if was_settled and batch.settled then outdate(batch) end
end
return reply({moved = moved, running = running, blobs = blobs, gaps = gaps})
