-- Creates a batch or changes it, provided that it is still as the submitter saw it.
-- args: id, owner, name, seen (its layout token, if it exists), layout (a new one), sizes (of the segments to append),
--       settings (header fields to set), unset (those to remove), after (batches), data (names),
--       uploaded (blobs that it has sent to Redis)
--       references (those of a stage), hold (under which points were withdrawn for them)
--       same_program (only the parser is new, so running programs go on)
-- ARGV[3...]: the segments, then a value for each of `data`.

local PAUSE_SECONDS = 30 -- for the submitter to reopen points, before a search goes on from their results
local full_name = args.owner .. '/' .. args.name
local known = call('HGET', P .. 'names', full_name)
local batch = known and load_batch(known)
if (batch and batch.layout) ~= (args.seen or false) or (known and known ~= args.id) then
  return reply({conflict = true})
end
if batch and batch.stopped and #args.sizes > 0 then return reply({conflict = true}) end
if not are_whole(args.uploaded) or (not batch and load_batch(args.id)) then return reply({conflict = true}) end
if args.references and not can_wire(args.references) then return reply({conflict = true}) end
if args.hold and not keep_hold(args.hold) then return reply({unheld = true}) end
if not batch then
  batch = {
    id = args.id, name = args.name, owner = args.owner, created = now, generation = 0, revision = 0, total = 0,
    running = 0, done = 0, failed = 0, cancelled = 0, seconds = 0, measured = 0, peak = 0, format = FORMAT,
  }
  headers[args.id] = batch
  call('HSET', P .. 'names', full_name, args.id)
  call('ZREM', P .. 'trash', args.id)
end

leave_lane(batch)
local was_varied, resized = batch.varied, false
local was_settled, relaid = batch.settled, batch.layout ~= args.layout
if was_settled then batch.old_failures = batch.failed end
local new_code = batch.code and args.settings.code and batch.code ~= args.settings.code
if new_code and not args.same_program then -- what is running with the old code is void
  batch.generation = batch.generation + 1
  batch.mean, batch.longest, batch.measured, batch.resumable = nil, nil, 0, nil
  if batch.running > 0 then call('PUBLISH', P .. 'check', '') end
end
for _, field in ipairs(args.unset) do batch[field] = nil end
for field, value in pairs(args.settings) do batch[field] = value end
batch.layout = args.layout

local first = batch.total
append_segments(batch, args.sizes)
dismiss_proposer(batch, known and PAUSE_SECONDS or nil)
for i, name in ipairs(args.data) do
  local value = ARGV[2 + #args.sizes + i]
  resized = resized or is_resizing(batch, name, value)
  call('HSET', batch_key(batch, 'data'), name, value)
end
if resized or batch.varied ~= was_varied then drop_size_index(batch) end
if args.references then wire(batch, args.references, first) end

if args.after then
  batch.after = args.after[1] and args.after
  local unfinished = await_earlier(batch)
  if unfinished and not batch.despite_failure and (batch.done < batch.total or batch.unproposed) then
    batch.settled = nil
    stop(batch, unmet_reason(unfinished))
  end
end
refresh(batch)
if (relaid or batch.collation_error) and was_settled and batch.settled then outdate(batch) end
return reply({})
