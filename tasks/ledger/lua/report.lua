-- Extends the curves of a lease's points. args: token; number (of this call, so that a repeated one changes nothing);
--       offsets; names (of the numbers); lineage (see CurveHead); done (the lease's next commit has a result)
-- ARGV[3...]: for each offset, its records and its trial. Either may be empty.

local PIECE_BYTES = 2048 -- a smaller piece is extended, so that a slow curve does not take a field for each report

local lease = load_lease(args.token)
local batch = lease and load_batch(lease.batch)
if not lease or not is_current(lease, batch) then return reply({}) end
if batch.transient or args.number <= (lease.reported or 0) then return reply({accepted = true}) end

-- A curve has one writer, the older lease. The hedge takes over once it has the result.
local other = load_lease(lease[HEDGE])
if other and other.at < lease.at then
  if not args.done then return reply({held = true}) end
  forget_lease(other)
  call('PUBLISH', P .. 'wake:' .. other.worker, 'check')
  lease[HEDGE] = nil
end
lease.reported = args.number
save_lease(lease)

local names = batch_key(batch, 'reported')
for _, name in ipairs(args.names) do call('HSETNX', names, name, call('HLEN', names)) end

local page = lease.page
local heads, pieces = page_key(batch, page, 'curves'), page_key(batch, page, 'pieces')
for i, offset in ipairs(args.offsets) do
  local records, trial = ARGV[1 + 2 * i], ARGV[2 + 2 * i]
  if #records > 0 then
    local head = unpacked(call('HGET', heads, offset))
    if head and head[2] ~= args.lineage then
      forget_curve(batch, page, offset)
      head = nil
    end
    local count = head and head[1] or 0
    if count > 0 and call('HSTRLEN', pieces, offset .. ':' .. count) < PIECE_BYTES then
      records = (call('HGET', pieces, offset .. ':' .. count) or '') .. records
    else
      count = count + 1
      call('HSET', heads, offset, pack({count, args.lineage}))
    end
    call('HSET', pieces, offset .. ':' .. count, records)
  end
  if #trial > 0 then
    call('HSET', batch_key(batch, 'trials'), page * PAGE + offset, trial)
    call('ZADD', batch_key(batch, 'judged'), now, page * PAGE + offset)
  end
end
return reply({accepted = true})
