-- Accepts outcomes for the first points of a lease, keeps the next `keep` leased and hands back the rest.
-- args: token; taken (points committed before, so that a repeated commit changes nothing); keep;
--       states ({letter, count, letter, count...}: d, f or w); attempts ({offset, tries}...); later ({runs,
--       conditions, delay}...); blobs (all that the block names); uploaded (those of them that are in Redis);
--       seconds, longest, measured, peak, resumable, unfit; votes (results that went into verification);
--       observed (findings and inputs, each {id = text}; written (names); runs ({id = the points that it concerns}))
--       parsed_by (the code whose parser gave the outcomes: a lease outlasts a change of that)
--       blob_bytes; pack ({name, start, size, checksum} of the block's stretch); columns (the id of its keys)
-- ARGV[3], ARGV[4]: the block and its logs; then a record and a log for each of `attempts`; last, those keys.

for i = 1, #args.states, 2 do check_change('r', args.states[i]) end
local lease = load_lease(args.token)
if not lease then return reply({}) end
if lease.taken ~= args.taken then return reply({accepted = lease.taken > args.taken, repeated = true}) end
local batch = load_batch(lease.batch)
local is_wanted = is_current(lease, batch) and (args.parsed_by or batch.code) == batch.code
if not is_wanted or not are_whole(args.uploaded) or call('HEXISTS', P .. 'aside', lease.worker) == 1 then
  release(lease, false)
  return reply({})
end

if args.pack and args.pack[2] > 0 and call('HEXISTS', batch_key(batch, 'packs'), args.pack[1]) == 0 then
  return reply({pack_freed = true})
end

if lease[HEDGE] and (#args.states > 0 or args.keep == 0) then
  if args.states[1] ~= 'd' and yield_to_hedge(lease) then return reply({}) end
  local hedge = load_lease(lease[HEDGE])
  if hedge then
    keep_place(batch, hedge)
    forget_lease(hedge)
    call('PUBLISH', P .. 'wake:' .. hedge.worker, 'check')
  end
end

local page, rest = lease.page, lease.runs

-- Not counted: readers keep blocks by number, and a count comes round again when Redis loses the end of its log.
local function new_block_number()
  local number = tonumber(string.sub(redis.sha1hex(lease.token .. lease.taken), 1, 7), 16) + 1
  while call('HEXISTS', page_key(batch, page, 'blocks'), number) == 1 do number = number + 1 end
  return number
end

local number = #ARGV[3] > 0 and new_block_number()
local done, failed, votes = 0, {}, args.votes or 0
for i = 1, #args.states, 2 do
  local state, runs = args.states[i], nil
  runs, rest = split_runs(rest, args.states[i + 1])
  set_runs(batch, page, runs, 'r', state)
  for j = 1, #runs, 2 do
    if state == 'd' then
      call('SETRANGE', page_key(batch, page, 'owners'), 4 * runs[j], string.rep(struct.pack('<I4', number), runs[j + 1]))
      done = done + runs[j + 1]
    elseif state == 'f' then
      for offset = runs[j], runs[j] + runs[j + 1] - 1 do failed[#failed + 1] = page * PAGE + offset end
    end
  end
  lease.taken = lease.taken + args.states[i + 1]
end

-- Returns the runs to keep with the block. A stream reuses no result, so its inputs are of no interest.
local function store_observed(observed)
  for id, text in pairs(observed.findings) do call('HSET', batch_key(batch, 'findings'), id, text) end
  if batch.transient then return nil end
  for id, text in pairs(observed.inputs) do call('HSETNX', batch_key(batch, 'inputs'), id, text) end
  for _, name in ipairs(observed.written) do call('HSET', batch_key(batch, 'written'), name, '') end
  return next(observed.runs) and observed.runs or nil
end

local observed = args.observed and store_observed(args.observed) or nil
if number then
  call('HSET', page_key(batch, page, 'blocks'), number, ARGV[3])
  local in_redis, in_home = #ARGV[3] + #ARGV[4], args.blob_bytes or 0
  if #args.uploaded > 0 then in_redis, in_home = in_redis + in_home, 0 end
  if args.pack then
    call('HINCRBY', batch_key(batch, 'packs'), args.pack[1], 1)
    in_home, batch.in_home = in_home + args.pack[3], true
  end
  if args.columns then call('HSETNX', page_key(batch, page, 'columns'), args.columns, ARGV[#ARGV]) end
  local use = {done, batch.code, args.blobs, observed or false, in_redis, in_home, args.pack}
  call('HSET', page_key(batch, page, 'refs'), number, pack(use))
  count_bytes(batch, in_redis, in_home)
  if #ARGV[4] > 0 then call('HSET', page_key(batch, page, 'logs'), number, ARGV[4]) end
  call('HINCRBY', batch_key(batch, 'codes'), batch.code, done)
  if #args.blobs > #args.uploaded then batch.in_home = true end
end
for i, attempt in ipairs(args.attempts) do
  record_attempt(batch, page, attempt[1], attempt[2], ARGV[3 + 2 * i], ARGV[4 + 2 * i])
end
for _, item in ipairs(args.later) do
  if lease.conditions and votes == 0 then -- a probe is still to be answered
    item.conditions.probe, item.conditions.witness = lease.conditions.probe, lease.conditions.witness
  end
  defer(batch, page, item.runs, item.conditions, item.delay)
end
if #args.later > 0 and batch.lane then announce_work() end
call('HINCRBY', batch_key(batch, 'versions'), page, 1)

batch.seconds, batch.peak = batch.seconds + args.seconds, math.max(batch.peak, args.peak)
batch.resumable = batch.resumable or args.resumable or nil
if args.measured > 0 then
  local mean = math.max(args.seconds / args.measured, 1e-7)
  local weight = math.max(0.3, args.measured / (args.measured + 4))
  batch.mean = batch.mean and batch.mean + weight * (mean - batch.mean) or mean
  batch.measured = batch.measured + args.measured
  batch.longest = math.max(args.longest, 0.98 * (batch.longest or 0))
  batch.cap = batch.cap and batch.cap < PAGE and 2 * batch.cap or nil
end

local kept, returned = split_runs(rest, args.keep)
hand_back(batch, lease, returned)
if #kept > 0 then
  lease.runs = kept
  save_lease(lease)
else
  forget_lease(lease)
end
review_worker(batch, lease, math.max(done, votes), failed, args.unfit)
note_progress(batch)
refresh(batch)
if batch.feeds and review() then announce_work() end
return reply({accepted = true, bytes_in_redis = batch.bytes_in_redis})
