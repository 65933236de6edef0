-- Appends the trials that a search's proposer has chosen, if its lease still stands.
-- args: token, and either crash (why the proposer could not go on), or: seen, layout (the token that it last saw, and a
--       new one); sizes (of the segments); data (names); uploaded (blobs); unproposed; shape (of a varied batch);
--       note, failed (why the search ends early, and whether that is a failure)
-- ARGV[3...]: the segments, then a value for each of `data`.

local CRASH_LIMIT = 5
local lease = load_lease(args.token)
local batch = lease and load_batch(lease.batch)
if not lease or not is_current(lease, batch) then return reply({}) end
if args.crash then
  batch.proposer_crashes = (batch.proposer_crashes or 0) + 1
  if batch.proposer_crashes >= CRASH_LIMIT then
    batch.unproposed, batch.proposer_crashes = nil, nil
    batch.search_note, batch.search_failed = 'The search has stopped: ' .. args.crash, true
  end
  release(lease, false)
  refresh(batch)
  return reply({accepted = true})
end
if batch.layout == args.layout then return reply({accepted = true}) end -- a repeated request
if batch.layout ~= args.seen or not are_whole(args.uploaded) then -- Redis has lost the end of its log
  release(lease, false)
  return reply({})
end

append_segments(batch, args.sizes)
for i, name in ipairs(args.data) do call('HSET', batch_key(batch, 'data'), name, ARGV[2 + #args.sizes + i]) end
if args.shape then
  leave_lane(batch)
  batch.shape = args.shape
end
batch.layout, batch.proposer_crashes = args.layout, nil
batch.unproposed, batch.search_note, batch.search_failed = args.unproposed > 0 and args.unproposed or nil, args.note, args.failed or nil
if batch.lane then announce_work() end -- it may be in its lane only for points that wait
refresh(batch)
if not batch.unproposed then forget_lease(lease) end
return reply({accepted = true})
