-- Holds a search's proposals back for a while, or lets them go on. Its proposer starts afresh.
-- args: batch, seconds, unproposed (points that a search which has ended is to go on for)
local batch = live_batch(args.batch)
if not batch then return reply({gone = true}) end
if args.unproposed and not batch.unproposed and not batch.stopped then
  batch.unproposed, batch.search_note, batch.search_failed = args.unproposed, nil, nil
  if batch.settled then await_earlier(batch) end
end
dismiss_proposer(batch, args.seconds)
refresh(batch)
return reply({})
