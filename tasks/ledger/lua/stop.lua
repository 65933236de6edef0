-- Cancels all that a batch has not settled, at the same cost whatever its size. args: batch, reason
local batch = live_batch(args.batch)
if not batch then return reply({gone = true}) end
local cancelled = batch.stopped and 0 or unsettled(batch) + (batch.unproposed or 0)
stop(batch, args.reason)
refresh(batch)
return reply({cancelled = cancelled})
