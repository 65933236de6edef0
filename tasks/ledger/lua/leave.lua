-- One step in removing a worker that has ended. Leases that it still holds count as lost. args: worker
return reply({more = not remove_worker(args.worker)})
